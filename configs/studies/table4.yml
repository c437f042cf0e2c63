title: "The paper's Table 4: other detectors on LLVIP"
data: [LLVIP]
# CSSA's AP is as the paper prints it, which is that method's FLIR score; on LLVIP it has 59.2.
rows:
  - {name: DivFusion, paper: {AP50: 89.8, AP: 52.0}}
  - {name: GAFF (reimplemented), config: yolov11_gaff_llvip, paper: {AP50: 94.0, AP: 55.8}}
  - {name: CSSA (reimplemented), config: yolov11_cssa_llvip, paper: {AP50: 94.3, AP: 41.3}}
  - {name: RSDet, paper: {AP50: 95.8, AP: 61.3}}
  - {name: UniRGB-IR, paper: {AP50: 96.0, AP: 63.2}}
  - {name: tard_sscf, config: yolov11_tard_sscf_llvip, baseline: true, seeds: [0, 1, 2], paper: {AP50: 96.1, AP: 63.2}}
