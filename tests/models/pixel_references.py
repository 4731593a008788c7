"""The makers' own runs, for test_ocr_parity.py and test_mask_parity.py.

It runs under the makers' interpreters, and so imports nothing of falconet. The arguments are a
function's name, a folder, and that function's own; it answers for each PNG in the folder.
"""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np


def pictures(folder):
    return [(path, cv2.imread(str(path))) for path in sorted(folder.glob("*.png"))]


def rapidocr(folder, settings):
    from rapidocr import RapidOCR

    engine = RapidOCR(params=json.loads(settings))
    for path, picture in pictures(folder):
        found = engine(picture)
        texts = getattr(found, "txts", None) or ()
        lines = [{"text": text, "quad": found.boxes[n].tolist()} for n, text in enumerate(texts)]
        path.with_suffix(".json").write_text(json.dumps(lines))


def tflite(folder, model):
    from tflite_runtime.interpreter import Interpreter

    interpreter = Interpreter(model)
    interpreter.allocate_tensors()
    (given,), (output,) = interpreter.get_input_details(), interpreter.get_output_details()
    for path, picture in pictures(folder):
        interpreter.set_tensor(given["index"], picture[None, ..., ::-1].copy())
        interpreter.invoke()
        classes = interpreter.get_tensor(output["index"])[0].astype(np.uint8)
        np.save(path.with_suffix(".npy"), classes)


def segformer(folder):
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.SegformerConfig(num_labels=150, initializer_range=0.1)
    model = transformers.SegformerForSemanticSegmentation(config).eval()
    processor = transformers.SegformerImageProcessor()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    torch.onnx.export(model, torch.zeros(1, 3, 512, 512), folder / "model.onnx", dynamo=False)
    for path, picture in pictures(folder):
        with torch.no_grad():
            outputs = model(**processor(picture[..., ::-1].copy(), return_tensors="pt"))
        (classes,) = processor.post_process_semantic_segmentation(outputs, [picture.shape[:2]])
        np.save(path.with_suffix(".npy"), classes.numpy())


def modnet(folder, repository):
    import torch

    sys.path.append(repository)
    torch.manual_seed(0)
    model = runpy.run_path(f"{repository}/onnx/modnet_onnx.py")["MODNet"](backbone_pretrained=False)
    free = {name: {0: "batch", 2: "height", 3: "width"} for name in ("input", "output")}
    names = {"input_names": ["input"], "output_names": ["output"], "dynamic_axes": free}
    exported = folder / "model.onnx"
    torch.onnx.export(model.eval(), torch.zeros(1, 3, 512, 512), exported, dynamo=False, **names)
    for path, _ in pictures(folder):
        paths = [
            "--image-path",
            path,
            "--output-path",
            path.with_suffix(".bmp"),
            "--model-path",
            exported,
        ]
        subprocess.run([sys.executable, f"{repository}/onnx/inference_onnx.py", *paths], check=True)


def selfie(folder):
    import mediapipe

    with mediapipe.solutions.selfie_segmentation.SelfieSegmentation(model_selection=0) as model:
        for path, picture in pictures(folder):
            alpha = model.process(picture[..., ::-1].copy()).segmentation_mask
            np.save(path.with_suffix(".npy"), alpha)
    modules = Path(mediapipe.__file__).parent / "modules"
    trained = (modules / "selfie_segmentation/selfie_segmentation.tflite").read_bytes()
    (folder / "model.tflite").write_bytes(_with_standard_operators(trained))


def _with_standard_operators(tflite_bytes):
    """Its last layer is MediaPipe's own operator: a transposed convolution and a bias in one."""
    import flatbuffers
    from mediapipe.tasks.metadata import schema_py_generated as schema

    model = schema.ModelT.InitFromObj(schema.Model.GetRootAsModel(tflite_bytes, 0))
    (graph,) = model.subgraphs
    (layer,) = (op for op in graph.operators if model.operatorCodes[op.opcodeIndex].customCode)
    code = model.operatorCodes[layer.opcodeIndex]
    code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.TRANSPOSE_CONV
    code.customCode = layer.customOptions = None
    layer.builtinOptionsType = schema.BuiltinOptions.TransposeConvOptions
    layer.builtinOptions = options = schema.TransposeConvOptionsT()
    options.padding, options.strideW, options.strideH = schema.Padding.SAME, 2, 2

    shape, buffer = schema.TensorT(), schema.BufferT()
    buffer.data = np.int32(graph.tensors[layer.outputs[0]].shape).view(np.uint8)
    shape.name, shape.shape, shape.type = "shape", [4], schema.TensorType.INT32
    shape.buffer = len(model.buffers)
    features, weights, bias = layer.inputs
    layer.inputs = [len(graph.tensors), weights, features, bias]
    model.buffers.append(buffer)
    graph.tensors.append(shape)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return builder.Output()


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
