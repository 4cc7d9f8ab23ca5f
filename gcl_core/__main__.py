"""`python -m gcl_core` is the `gcl` command. torchrun starts it in that form."""

from gcl_core.flows.cli import main

main()
