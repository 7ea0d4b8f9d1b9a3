from manygwas.cli import main

raise SystemExit(main())
