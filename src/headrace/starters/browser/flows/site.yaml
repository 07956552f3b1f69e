name: Example site
description: Something for the browser to visit. Open /webhook/site to see it.
nodes:
  - {type: webhookTrigger, name: visit, method: GET, path: site}
  - type: webhookResponse
    name: form-page
    contentType: text/html; charset=utf-8
    body: |
      <!doctype html>
      <title>Contact the mill</title>
      <style>
        body { font: 18px system-ui; max-width: 30em; margin: 3em auto }
        label, input, select, textarea { display: block; width: 100%; margin: .3em 0 1em; font: inherit }
      </style>
      <h1>Contact the mill</h1>
      <form method="post">
        <label>Name <input name="name" required></label>
        <label>Email <input name="email" type="email" required></label>
        <label>Topic
          <select name="topic"><option>Orders</option><option>Billing</option><option>Visits</option></select>
        </label>
        <label>Message <textarea name="message" rows="4" required></textarea></label>
        <button>Send</button>
      </form>

  - {type: webhookTrigger, name: submission, method: POST, path: site}
  - type: webhookResponse
    name: thanks-page
    contentType: text/html; charset=utf-8
    body: |
      <!doctype html>
      <title>Thank you</title>
      <body style="font: 18px system-ui; max-width: 30em; margin: 3em auto">
      <h1>Thank you, {{submission.body.name}}</h1>
      <p>We have your message about {{submission.body.topic}}. Your reference is {{system.runId}}.</p>

edges:
  - {source: visit, target: form-page}
  - {source: submission, target: thanks-page}
