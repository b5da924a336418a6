tokenizer: {lowercase: true, strip_punctuation: true}
model:
  {width: 16, heads: 2, feed_forward: 23, encoder_layers: 1, decoder_layers: 1, dropout: 0.0,
   lstm_size: 11, attention_size: 7, lstm_dropout: 0.0}
running: {log_every_steps: 1}
stages:
  - name: text
    tasks:
      paraphrase: {batch: 7}
    epochs: 1
    optimizer: {learning_rate: 1e-2}
  - name: pictures
    tasks:
      caption: {batch: 7}
    epochs: 1
    optimizer: {learning_rate: 1e-2}
