title: "The paper's Table 6: training on one dataset and testing on the other"
data: [KAIST, LLVIP]
rows:
  - {name: "rgbt, KAIST to LLVIP", config: yolov11_rgbt_kaist, train_on: KAIST, test_on: LLVIP, baseline: true, paper: {AP50: 29.2, AP: 14.1}}
  - {name: "tard_sscf, KAIST to LLVIP", config: yolov11_tard_sscf_kaist, train_on: KAIST, test_on: LLVIP, paper: {AP50: 32.3, AP: 15.0}}
  - {name: "rgbt, LLVIP to KAIST", config: yolov11_rgbt_llvip, train_on: LLVIP, test_on: KAIST, baseline: true, paper: {AP50: 25.4, AP: 13.4}}
  - {name: "tard_sscf, LLVIP to KAIST", config: yolov11_tard_sscf_llvip, train_on: LLVIP, test_on: KAIST, paper: {AP50: 28.2, AP: 14.0}}
