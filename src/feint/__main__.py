from feint.cli import main

# torchrun starts a module. The `feint` script never joins ranks, even when a training job that has them runs it.
main(may_join_ranks=True)
