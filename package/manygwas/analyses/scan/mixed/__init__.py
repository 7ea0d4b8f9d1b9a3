"""Mixed models and binary traits: null models, and the tests that rest on them."""
