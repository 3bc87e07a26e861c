- id: chatplate-check
  name: chatplate check
  description: Find faults in chat templates.
  entry: chatplate check
  language: python
  # Other .jinja files are usually not chat templates.
  files: (^|/)([^/]*chat_template[^/]*\.jinja|additional_chat_templates/[^/]+\.jinja|Modelfile)$
