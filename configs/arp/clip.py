_base_ = "../_base_/arp.py"

model = dict(type="CLIP")
test_dataloader = dict(batch_size=32)
