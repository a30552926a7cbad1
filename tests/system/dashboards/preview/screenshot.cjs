// node screenshot.cjs URL FOLDER DASHBOARD...
const { execSync } = require("child_process");
const { chromium } = require("playwright-core");

async function main(url, folder, ...dashboards) {
  const executablePath = execSync("command -v chromium").toString().trim();
  const browser = await chromium.launch({ executablePath });
  const page = await browser.newPage({ viewport: { width: 1680, height: 900 } });
  page.on("pageerror", (error) => console.error(error.stack));
  for (const dashboard of dashboards) {
    await page.goto(`${url}&dashboard=${dashboard}`);
    await page.waitForSelector("canvas", { timeout: 120_000 });
    await page.waitForTimeout(1500);
    await page.locator("main").screenshot({ path: `${folder}/${dashboard}.png` });
  }
  await browser.close();
}

main(...process.argv.slice(2));
