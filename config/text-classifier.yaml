# Tells whether an English text is positive or negative. There is no camera: it answers over MQTT.
#
#   falconet run -c config/text-classifier.yaml
#   mosquitto_sub -t falconet/desk/infer/mood/result
#   mosquitto_pub -t falconet/desk/infer/mood -m '{"id": "1", "text": "The new gate works well."}'

agent:
  id: desk

models:
  mood:
    # DistilBERT tuned on SST-2, by Hugging Face, Apache-2.0. Its 270 MB are downloaded once.
    source: hf://distilbert/distilbert-base-uncased-finetuned-sst-2-english
    max_results: 1
    max_tokens: 256  # the result says when a text was longer
