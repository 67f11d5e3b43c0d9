# The default image of `--backend docker`: docker build -t redraft-ml docker
# PyTorch's wheels bring their own CUDA libraries, so a GPU needs only the host's driver.
FROM python:3.11-slim-bookworm

RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        ffmpeg g++ git libgomp1 libsndfile1 make p7zip-full procps unzip \
    && rm -rf /var/lib/apt/lists/*

RUN pip install --no-cache-dir \
    albumentations catboost librosa lightgbm nltk opencv-python-headless "pandas>=3" pillow \
    pyarrow pydicom scikit-image scikit-learn timm torch torchvision transformers xgboost
