_base_ = "../_base_/arp.py"

model = dict(type="BLIP2")
