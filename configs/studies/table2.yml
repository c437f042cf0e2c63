title: "The paper's Table 2: ablation"
data: [KAIST]
rows:
  - {name: rgb, config: yolov11_rgb_kaist, paper: {AP50: 64.2, AP: 29.6}}
  - {name: ir, config: yolov11_ir_kaist, paper: {AP50: 67.3, AP: 30.1}}
  - {name: rgbt, config: yolov11_rgbt_kaist, baseline: true, seeds: [0, 1, 2], paper: {AP50: 68.9, AP: 31.2}}
  - {name: tard, config: yolov11_tard_kaist, paper: {AP50: 69.5, AP: 31.8}}
  - {name: sscf, config: yolov11_sscf_kaist, paper: {AP50: 70.9, AP: 31.9}}
  - {name: tard_sscf_plain, config: yolov11_tard_sscf_plain_kaist, paper: {AP50: 71.8, AP: 32.0}}
  - {name: tard_sscf_mi, config: yolov11_tard_sscf_mi_kaist, paper: {AP50: 71.9, AP: 32.0}}
  - {name: tard_sscf_cons, config: yolov11_tard_sscf_cons_kaist, paper: {AP50: 71.9, AP: 32.0}}
  - {name: tard_sscf, config: yolov11_tard_sscf_kaist, seeds: [0, 1, 2], paper: {AP50: 72.0, AP: 32.1}}
