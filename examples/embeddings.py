"""An embedding classifier taken to ONNX: a multinomial model on fixed vectors, with a cross-validated penalty.

The data are 1,797 images of handwritten digits by E. Alpaydin (UCI Machine Learning Repository), which ship
with scikit-learn. A kernel approximation embeds them; any network's text or image embeddings can replace it.
Run this file to write embeddings.png and embeddings.onnx.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import onnxruntime
from sklearn.datasets import load_digits
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics import ConfusionMatrixDisplay
from sklearn.model_selection import train_test_split

import berkson

images, digits = load_digits(return_X_y=True)
train_images, test_images, y_train, y_test = train_test_split(images, digits, stratify=digits, random_state=0)
embedder = Nystroem(gamma=0.0005, n_components=128, random_state=0).fit(train_images)
X_train, X_test = embedder.transform(train_images), embedder.transform(test_images)

classifier = berkson.LogisticRegressionCV(alphas=np.geomspace(1, 1e-5, 11)).fit(X_train, y_train)
print(f"alpha {classifier.alpha_:.2g}, test accuracy {classifier.score(X_test, y_test):.3f}")

# The graph takes the embeddings as the matrix X, and gives each class as text.
Path("embeddings.onnx").write_bytes(classifier.export("onnx"))
probabilities, predictions = onnxruntime.InferenceSession("embeddings.onnx").run(None, {"X": X_test})
print(f"ONNX and Python differ by at most {np.abs(probabilities - classifier.predict_proba(X_test)).max():.0e}")

figure, (path_axes, confusion_axes) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
berkson.plot_path(classifier, ax=path_axes)
ConfusionMatrixDisplay.from_predictions(y_test, predictions.astype(int), cmap="Blues", ax=confusion_axes)
confusion_axes.set_title("Test images, scored by ONNX Runtime")
figure.savefig("embeddings.png")
