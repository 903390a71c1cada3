"""The tests of the null hypothesis that a model holds none of the secrets."""
