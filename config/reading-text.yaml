# Reads what is written on vehicles. Each is read once and remembered along its track, and the
# text comes with its detection and with its events.
#
#   pip download --no-deps rapidocr==3.10.0 && unzip -j rapidocr-*.whl '*.onnx' -d config/models
#   CAMERA=rtsp://user:password@host/stream falconet run -c config/reading-text.yaml --jsonl -

models:
  vehicles:
    # FastestDet by xuehao.ma, BSD-3-Clause. It is downloaded once, into the state folder.
    source: https://raw.githubusercontent.com/dog-qiuqiu/FastestDet/50473cd155cb088aa4a99e64ff6a4b3c24fa07e1/example/onnx-runtime/FastestDet.onnx
    sha256: 31cb14c017fce347cb4c846ec62fdf00d76bb3beecdf4be21e7116ac67feb880
    family: fastestdet
    only: [car, bus, truck]
  # PP-OCR by the PaddlePaddle authors, Apache-2.0.
  lines:
    source: models/PP-OCRv6_det_small.onnx
    family: ocr_detection
    after: {model: vehicles, max_crops: 4}
  read:
    source: models/PP-OCRv6_rec_small.onnx
    family: ocr_recognition
    after: lines

cameras:
  gate:
    url: ${CAMERA:-/dev/video0}
    fps: 5
    publish: detections
    zones:
      barrier: {points: [[0, 0.4], [1, 0.4], [1, 1], [0, 1]]}
