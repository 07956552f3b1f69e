# A scenario starts no browser. The stub stands for the whole task.
name: The caller gets the site's reference
steps:
  - trigger: request
    send: {name: Ada, email: ada@example.org, message: Can I visit on Sunday?}
    stubs:
      fill-form: {result: {reference: R-1}}
    expect:
      path: [request, fill-form, reply]
      reply: {statusCode: 200, body: {reference: R-1}}
