title: "The paper's Table 1: the weights of the two losses"
data: [KAIST]
rows:
  - {name: "MI 0.3, consistency 0.3", config: yolov11_tard_sscf_kaist, options: {model.loss_mi.loss_weight: 0.3, model.loss_consistency.loss_weight: 0.3}, paper: {AP50: 70.6, AP: 31.7}}
  - {name: "MI 0.5, consistency 0.3", config: yolov11_tard_sscf_kaist, options: {model.loss_mi.loss_weight: 0.5, model.loss_consistency.loss_weight: 0.3}, paper: {AP50: 71.4, AP: 31.9}}
  - {name: "MI 0.3, consistency 0.5", config: yolov11_tard_sscf_kaist, options: {model.loss_mi.loss_weight: 0.3, model.loss_consistency.loss_weight: 0.5}, paper: {AP50: 70.6, AP: 31.7}}
  - {name: "MI 0.5, consistency 0.5", config: yolov11_tard_sscf_kaist, options: {model.loss_mi.loss_weight: 0.5, model.loss_consistency.loss_weight: 0.5}, paper: {AP50: 71.0, AP: 31.8}}
  - {name: "MI 0.7, consistency 0.7", config: yolov11_tard_sscf_kaist, baseline: true, paper: {AP50: 72.0, AP: 32.1}}
  - {name: "MI 0.5, consistency 0.7", config: yolov11_tard_sscf_kaist, options: {model.loss_mi.loss_weight: 0.5, model.loss_consistency.loss_weight: 0.7}, paper: {AP50: 71.6, AP: 31.9}}
  - {name: "MI 0.9, consistency 0.9", config: yolov11_tard_sscf_kaist, options: {model.loss_mi.loss_weight: 0.9, model.loss_consistency.loss_weight: 0.9}, paper: {AP50: 71.4, AP: 31.9}}
