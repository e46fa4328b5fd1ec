from shardwright.cli import main

main()
