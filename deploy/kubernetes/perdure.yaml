agents:
  default:
    model: openai/gpt-5-mini
    tools: [shell, python, read_file, write_file]
