"""Training and scoring: what turns a config and a data folder into a run of mmengine's Runner."""
