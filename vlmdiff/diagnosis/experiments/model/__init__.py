"""Inside the model: what each side loaded, the bisect, and the mechanisms that the reference can imitate."""
