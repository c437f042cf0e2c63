title: "The paper's method, our recipe, and our reimplementations of others"
rows:
  - {name: rgb, config: yolov11_rgb_flir}
  - {name: ir, config: yolov11_ir_flir}
  - {name: rgbt, config: yolov11_rgbt_flir, baseline: true, seeds: [0, 1, 2]}
  - {name: tard, config: yolov11_tard_flir}
  - {name: sscf, config: yolov11_sscf_flir}
  - {name: tard_sscf_plain, config: yolov11_tard_sscf_plain_flir}
  - {name: tard_sscf, config: yolov11_tard_sscf_flir, seeds: [0, 1, 2]}
  - {name: plus, config: yolov11_plus_flir, seeds: [0, 1, 2]}
  - {name: mid, config: yolov11_mid_flir}
  - {name: mid_p3, config: yolov11_mid_p3_flir}
  - {name: cft, config: yolov11_cft_flir}
  - {name: icafusion, config: yolov11_icafusion_flir}
  - {name: gaff, config: yolov11_gaff_flir}
  - {name: cssa, config: yolov11_cssa_flir}
