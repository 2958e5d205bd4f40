"""`python -m aeroflow_hpc`, the form that launchers such as torchrun need."""

from aeroflow_hpc.cli import main

main(prog_name="aeroflow")
