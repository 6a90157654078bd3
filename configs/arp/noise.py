_base_ = "../_base_/arp.py"

model = dict(type="NoiseMaps")
test_dataloader = dict(batch_size=32)
