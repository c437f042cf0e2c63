from mmxspec_cli import main

raise SystemExit(main())
