"""`timm:` and `hf:` models, from the Hugging Face Hub or a folder. Only JSON and safetensors are ever read."""

import json
from pathlib import Path

from feint.errors import InputError
from feint.targets.failures import refusing
from feint.targets.network import Network

_WEIGHTS, _WEIGHTS_INDEX = "model.safetensors", "model.safetensors.index.json"


def load_from_hub(name: str, *, offline: bool) -> Network:
    library, _, place = name.partition(":")
    folder = Path(place).expanduser()
    if not (folder / "config.json").is_file():
        if not place or place.startswith((".", "/", "~")):
            raise InputError(f"{name} is neither a model's name nor a folder with a config.json")
        folder = _download(name, _timm_repository(place) if library == "timm" else place, offline=offline)
    if not any((folder / file).is_file() for file in (_WEIGHTS, _WEIGHTS_INDEX)):
        raise InputError(f"{name} has no {_WEIGHTS}, and feint loads no pickled weights, which could run code")
    with refusing(f"cannot load {name}"):
        config = json.loads((folder / "config.json").read_bytes())
        if "architecture" in config and (folder / _WEIGHTS).is_file():
            from feint.targets.timm_model import load_timm

            return load_timm(name, folder)
        try:
            from feint.targets.transformers_model import load_transformers
        except ModuleNotFoundError as error:
            raise InputError(f"{name} needs transformers: install feint with its hf extra") from error
        return load_transformers(name, folder, config)


def _timm_repository(model: str) -> str:
    if "/" in model:
        return model
    import timm

    with refusing(f"timm has no model {model!r}"):
        config = timm.get_pretrained_cfg(model)
    if config is None or not config.hf_hub_id:
        raise InputError(f"timm has no pretrained model {model!r} on the Hub; see timm.list_pretrained()")
    return str(config.hf_hub_id)


def _download(name: str, repository: str, *, offline: bool) -> Path:
    """File by file, so that nothing else in the repository is fetched."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    def fetch(file: str, revision: str | None = None) -> Path:
        return Path(hf_hub_download(repository, file, revision=revision, local_files_only=offline))

    def fetch_if_there(file: str) -> bool:
        try:
            return bool(fetch(file, folder.name))
        except EntryNotFoundError as error:
            # The local kind also stands for a lost connection.
            if isinstance(error, LocalEntryNotFoundError) and not offline:
                raise
            return False

    with refusing(f"{name} is not in the Hub's cache, and --offline is set" if offline else f"cannot download {name}"):
        # The cache names this folder after its commit, which keeps all the files of one version together.
        folder = fetch("config.json").parent
        if "architecture" not in json.loads((folder / "config.json").read_bytes()):
            fetch_if_there("preprocessor_config.json")
        if not fetch_if_there(_WEIGHTS) and fetch_if_there(_WEIGHTS_INDEX):
            for shard in set(json.loads((folder / _WEIGHTS_INDEX).read_bytes())["weight_map"].values()):
                fetch(shard, folder.name)
    return folder
