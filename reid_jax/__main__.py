from reid_jax.cli import main

raise SystemExit(main())
