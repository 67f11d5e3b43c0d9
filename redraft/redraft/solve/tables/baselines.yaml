# What the agent's model is compared with. It starts from the standard one.
constant: |-
  def fit_predict(X_train, y_train, X_test):
      model = {{ model }}
      return model.fit(X_train, y_train).{{ method }}(X_test)
standard: |-
  def fit_predict(X_train, y_train, X_test):
      X_train = X_train.replace([np.inf, -np.inf], np.nan)
      X_test = X_test.replace([np.inf, -np.inf], np.nan)
      numbers = list(X_train.select_dtypes("number"))
      texts = [name for name in X_train if name not in numbers]
      prepare = make_column_transformer(
          (make_pipeline(SimpleImputer(), StandardScaler()), numbers),
          (OneHotEncoder(handle_unknown="ignore", max_categories=20, sparse_output=False), texts),
      )
      model = make_pipeline(prepare, {{ model }})
      {%- if smooths %}
      chances = model.fit(X_train, y_train).predict_proba(X_test)
      return 0.98 * chances + 0.02 / chances.shape[1]  # Never quite sure.
      {%- else %}
      return model.fit(X_train, y_train).{{ method }}(X_test)
      {%- endif %}
