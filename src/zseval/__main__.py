from zseval.cli.main import main

main()
