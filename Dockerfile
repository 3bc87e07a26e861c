FROM python:3.15-slim
COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
RUN pip install --no-cache-dir '/source[serve,s3,kube]' && rm -r /source
ENV HOME=/tmp HF_HOME=/tmp/huggingface
USER 65532:65532
ENTRYPOINT ["chatplate"]
