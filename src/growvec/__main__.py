from growvec.cli.app import run

run()
