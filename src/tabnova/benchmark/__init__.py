"""The accuracy benchmark of the TabSTAR paper, and the speed benchmark. They require the `bench` extra."""
