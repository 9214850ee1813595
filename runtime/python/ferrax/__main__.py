from ferrax._cli import main

main()
