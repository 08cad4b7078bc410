from sitecal.cli.main import main

main()
