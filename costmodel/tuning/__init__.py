"""The parts of one tuning call, which `costmodel.tune` puts in order."""
