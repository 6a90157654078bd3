"""The paper's table 3: RFGAM's k stays at k0."""

_base_ = "../gdino_swint_image_rg.py"

model = dict(masking=dict(method=dict(progressive=False)))
