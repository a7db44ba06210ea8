from symphony_tick.cli import main

main()
