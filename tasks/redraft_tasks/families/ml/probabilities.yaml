# What the brief gains if the metric scores probabilities.
wanted: >-
  The labels are {{ labels }}. Return their probabilities as predict_proba does: one column for each
  label, in sorted order.
guess: |-
  def fit_predict(X_train, y_train, X_test):
      model = DummyClassifier()
      model.fit(X_train, y_train)
      return model.predict_proba(X_test)
