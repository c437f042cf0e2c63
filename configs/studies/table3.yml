title: "The paper's Table 3: other detectors on FLIR-Aligned"
data: [FLIR-Aligned]
rows:
  - {name: CMPD, paper: {AP50: 69.4}}
  - {name: CFR, paper: {AP50: 72.4}}
  - {name: GAFF (reimplemented), config: yolov11_gaff_flir, paper: {AP50: 72.9, AP: 37.5}}
  - {name: CFT (reimplemented), config: yolov11_cft_flir, paper: {AP50: 77.9, AP: 39.6}}
  - {name: tard_sscf, config: yolov11_tard_sscf_flir, baseline: true, seeds: [0, 1, 2], paper: {AP50: 77.1, AP: 39.2}}
