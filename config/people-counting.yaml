# Counts people across a line, and those who wait before it:
#
#   CAMERA=rtsp://user:password@host/stream falconet run -c config/people-counting.yaml
#   mosquitto_sub -v -t 'falconet/+/events/#' -t 'falconet/+/occupancy/#'

models:
  people:
    # FastestDet by xuehao.ma, BSD-3-Clause. It is downloaded once, into the state folder.
    source: https://raw.githubusercontent.com/dog-qiuqiu/FastestDet/50473cd155cb088aa4a99e64ff6a4b3c24fa07e1/example/onnx-runtime/FastestDet.onnx
    sha256: 31cb14c017fce347cb4c846ec62fdf00d76bb3beecdf4be21e7116ac67feb880
    family: fastestdet
    only: [person]

cameras:
  hall:
    url: ${CAMERA:-/dev/video0}
    fps: 10
    publish: never                # events and counts are still published
    lines:
      exit:
        # x and y in fractions of the frame. Drawn upwards, so `in` is from left to right.
        points: [[0.7, 1], [0.7, 0]]
    zones:
      queue:
        points: [[0.4, 0.6], [0.7, 0.6], [0.7, 1], [0.4, 1]]
        dwell_after: 15
