"""Predict the effect of a bird strike on a flight, from the report's remarks, date, numbers and categories."""

from pathlib import Path

import pandas as pd
from sklearn.metrics import accuracy_score, roc_auc_score
from sklearn.model_selection import train_test_split

from tabnova import TabSTARClassifier

reports = pd.read_csv(Path(__file__).with_name("bird_strikes.csv"))
X = reports.drop(columns="effect")
y = reports["effect"]
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=300, stratify=y, random_state=0)

model = TabSTARClassifier(time_limit=75, verbose=True).fit(X_train, y_train)

probabilities = model.predict_proba(X_test)
y_pred = model.classes_[probabilities.argmax(axis=1)]
majority_accuracy = y_test.value_counts(normalize=True).max()
print(f"\nOn {len(X_test)} held-out reports:")
print(f"  AUROC     {roc_auc_score(y_test, probabilities, multi_class='ovr'):.3f}")
print(f"  accuracy  {accuracy_score(y_test, y_pred):.3f} (majority-class baseline: {majority_accuracy:.3f})")

examples = X_test[["remarks"]].assign(actual=y_test, predicted=y_pred, probability=probabilities.max(axis=1).round(2))
print(f"\n{examples.dropna().head().to_string(index=False, max_colwidth=60)}")
