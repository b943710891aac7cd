"""OpenAI's two wire formats. Many other servers speak them too."""
