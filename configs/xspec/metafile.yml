Collections:
  - Name: XSpec
    Metadata:
      Architecture: [YOLO11, TARD, SSCF]
    Paper:
      Title: A Discriminative Enhancement and Selective Fusion Method for Low-Light Cross-Spectral Object Detection
    README: configs/xspec/README.md

Models:
  - Name: yolov11_tard_sscf_flir
    In Collection: XSpec
    Config: configs/xspec/yolov11_tard_sscf_flir.py
    Metadata:
      Training Data: FLIR-Aligned
  - Name: yolov11_tard_sscf_kaist
    In Collection: XSpec
    Config: configs/xspec/yolov11_tard_sscf_kaist.py
    Metadata:
      Training Data: KAIST
  - Name: yolov11_tard_sscf_llvip
    In Collection: XSpec
    Config: configs/xspec/yolov11_tard_sscf_llvip.py
    Metadata:
      Training Data: LLVIP
  - Name: yolov11_plus_flir
    In Collection: XSpec
    Config: configs/xspec/yolov11_plus_flir.py
    Metadata:
      Training Data: FLIR-Aligned
  - Name: yolov11_plus_kaist
    In Collection: XSpec
    Config: configs/xspec/yolov11_plus_kaist.py
    Metadata:
      Training Data: KAIST
  - Name: yolov11_plus_llvip
    In Collection: XSpec
    Config: configs/xspec/yolov11_plus_llvip.py
    Metadata:
      Training Data: LLVIP
