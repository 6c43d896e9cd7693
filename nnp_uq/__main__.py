from nnp_uq.cli.app import main

main()
