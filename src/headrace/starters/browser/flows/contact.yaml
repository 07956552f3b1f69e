name: Fill in a contact form
description: A model fills in a web form in a real browser.
nodes:
  - type: webhookTrigger
    name: request
    path: contact

  # The example site, flows/site.yaml, is served from the same address as this webhook.
  - type: browserTask
    name: fill-form
    startUrl: "http://{{request.headers.host ?? '127.0.0.1:3010'}}/webhook/site"
    allowedHosts: ["{{request.headers.host ?? '127.0.0.1:3010'}}"]
    prompt: |
      Send this message through the site's contact form, under the topic that fits best.
      Name: {{request.body.name}}
      Email: {{request.body.email}}
      Message: {{request.body.message}}
    outputSchema:
      type: object
      properties:
        reference: {type: string, description: The reference that the site shows afterwards.}
      required: [reference]
    # approval: {before: submit}

  - type: webhookResponse
    name: reply
    body: "{{fill-form.result}}"

edges:
  - {source: request, target: fill-form}
  - {source: fill-form, target: reply}
