from lgflight.cli.main import main

main()
