"""Times transformers' Grounding DINO at its default size, which is Swin-T's, with random weights."""

import common
import torch
from transformers import AutoTokenizer, GroundingDinoConfig, GroundingDinoForObjectDetection

case = common.job()
device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
model = GroundingDinoForObjectDetection(GroundingDinoConfig()).to(device).eval()
prompt = ". ".join(case["classes"]) + "."
tokenizer = AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")
# In the peer's favour, preprocessing and postprocessing are left out.
inputs = dict(tokenizer([prompt] * case["batch"], return_tensors="pt").to(device))
inputs["pixel_values"] = (torch.stack(common.photos(case)).to(device) - 114.0) / 58
with torch.no_grad():
    common.finish(common.timings(lambda: model(**inputs), case))
