# People on one camera, with a 1 MB detector that is fast on any CPU:
#
#   CAMERA=rtsp://user:password@host/stream falconet run -c config/fastestdet.yaml --jsonl -

models:
  people:
    # FastestDet by xuehao.ma, BSD-3-Clause. It is downloaded once, into the state folder.
    source: https://raw.githubusercontent.com/dog-qiuqiu/FastestDet/50473cd155cb088aa4a99e64ff6a4b3c24fa07e1/example/onnx-runtime/FastestDet.onnx
    sha256: 31cb14c017fce347cb4c846ec62fdf00d76bb3beecdf4be21e7116ac67feb880
    family: fastestdet
    only: [person]

cameras:
  door:
    url: ${CAMERA:-/dev/video0}
    fps: 5
