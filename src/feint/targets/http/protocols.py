"""Which protocol a URL speaks."""

from feint.targets.base import ModelOptions
from feint.targets.http.client import Client
from feint.targets.http.instances import Mlflow, PredictV1
from feint.targets.http.oip import MODEL_PATH, OpenInference
from feint.targets.http.options import ServerOptions
from feint.targets.http.served import Served
from feint.targets.http.upload import ImageUpload

_SERVERS: dict[str, type[Served]] = {"oip": OpenInference, "v1": PredictV1, "mlflow": Mlflow, "image": ImageUpload}


def recognise(path: str) -> str:
    if MODEL_PATH.fullmatch(path):
        return "oip"
    if path.endswith(":predict"):
        return "v1"
    return "mlflow" if path.rstrip("/").endswith("/invocations") else "image"


def connect(url: str, options: ModelOptions, server: ServerOptions) -> Served:
    client = Client(url, server)
    try:
        return _SERVERS[(server.protocol or recognise(client.url.path)).split("-")[0]](client, options, server)
    except BaseException:
        client.close()
        raise
