from open_scaffold_cli import main

main()
