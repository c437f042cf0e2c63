title: "The paper's Table 5: size and speed"
data: [FLIR-Aligned]
train: false
rows:
  - {name: rgbt, config: yolov11_rgbt_flir, paper: {params_m: 2.583, gmacs: 3.172, latency_ms: 5.52}}
  - {name: CFT (reimplemented), config: yolov11_cft_flir, paper: {params_m: 28.089, gmacs: 65.812, latency_ms: 12.753}}
  - {name: tard_sscf, config: yolov11_tard_sscf_flir, paper: {params_m: 3.055, gmacs: 4.539, latency_ms: 6.25}}
