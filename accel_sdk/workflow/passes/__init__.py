"""The passes that come with the SDK."""
