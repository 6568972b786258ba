from gepa_web.cli import main

main()
